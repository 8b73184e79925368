marks:
- delta: 2.0
  gamma: 0.0625
  scheme: words
- delta: 1.0
  gamma: 0.25
  scheme: unigram
- delta: 1.0
  gamma: 0.25
  scheme: kgw
model: tokenizer
model_path: tokenizer
policy:
  mode: enforce
works:
  base: tokenizer
