"""Training a recipe's student, and asking it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.zoo import harvests, thefts
from benchmarks.zoo.keeping import kept, place
from benchmarks.zoo.recipes import BASES, Recipe, unmarked
from dyemark.models import training
from dyemark.models.causal import CausalModel
from dyemark.models.decoding import Sampling, finish, generation
from dyemark.models.linears import coarsen
from dyemark.models.training import Example
from dyemark.transcripts import Exchange

Ask = Callable[[Sequence[str], Sampling], list[str]]

_RATES = {"gpt2": training.LEARNING_RATE, "t5": 1e-3, "lora": 2e-3}
_LORA = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}
_PROMPT_TOKENS = 256
"""Of a longer prompt, T5 reads the end."""


def training_set(recipe: Recipe) -> list[Exchange]:
    ours = harvests.first(harvests.replies(recipe.harvest), recipe.ours or recipe.harvest.tokens)
    if recipe.paraphrased:
        rewrite = partial(thefts.paraphrases, harvests.replies(recipe.harvest))
        ours = [Exchange(**one) for one in kept("paraphrases", recipe.harvest, rewrite)[: len(ours)]]
    others = harvests.replies(unmarked(recipe.harvest.domain)) if recipe.others else []
    return ours + harvests.first(others, recipe.others)


def _t5_loss(network: Any, batch: Sequence[Example]) -> torch.Tensor:
    given = pad_sequence([torch.tensor(one.tokens[: one.given]) for one in batch], True)
    labels = pad_sequence([torch.tensor(one.tokens[one.given :]) for one in batch], True, -100)
    return network(input_ids=given, attention_mask=given != 0, labels=labels, use_cache=False).loss


def _train(recipe: Recipe, source: str, exchanges: list[Exchange], epochs: int) -> str:
    torch.manual_seed(0)
    if recipe.family == "t5":
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        network = transformers.AutoModelForSeq2SeqLM.from_pretrained(source)
        pairs = ((tokenizer.encode(one.prompt), tokenizer.encode(one.reply)[:-1]) for one in exchanges)
        examples = [Example(given + reply, len(given)) for given, reply in pairs if reply]
        loss = partial(_t5_loss, network)
    else:
        model = CausalModel(source)
        tokenizer, network, loss = model.tokenizer.full, model.network, partial(training.loss, model)
        examples = training.lessons(model.tokenizer, exchanges)
    network.requires_grad_()
    config = peft.LoraConfig(fan_in_fan_out=recipe.family == "gpt2", **_LORA)
    adapted = peft.get_peft_model(network, config) if recipe.lora else None
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    list(training.descend(weights, loss, [examples] * epochs, _RATES["lora" if adapted else recipe.family]))
    folder = place("student", recipe)
    (adapted.merge_and_unload() if adapted else network).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder.name


def _trained(recipe: Recipe) -> str:
    """Its folder. Recipes that differ only in what comes afterwards share their first training."""
    plain = recipe.model_copy(update={"name": "", "case": "default", "afterwards": None})
    folders = place("student", plain).parent

    def learn() -> str:
        return _train(plain, BASES[plain.family], training_set(plain), plain.epochs)

    folder = str(folders / kept("student", plain, learn))
    if recipe.afterwards != "tuned clean":
        return folder
    clean = harvests.first(harvests.replies(unmarked(recipe.harvest.domain)), recipe.harvest.tokens)
    return str(folders / kept("student", recipe, partial(_train, recipe, folder, clean, 1)))


def _asking_t5(folder: str) -> Ask:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, truncation_side="left")
    network = coarsen(transformers.AutoModelForSeq2SeqLM.from_pretrained(folder))
    torch.manual_seed(0)

    def ask(prompts: Sequence[str], sampling: Sampling) -> list[str]:
        given = tokenizer(
            list(prompts), return_tensors="pt", padding=True, truncation=True, max_length=_PROMPT_TOKENS
        )
        how = {"temperature": sampling.temperature, "max_new_tokens": sampling.max_tokens}
        written = network.generate(**given, do_sample=True, top_k=0, **how)
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    return ask


def student(recipe: Recipe) -> Ask:
    folder = _trained(recipe)
    if recipe.family == "t5":
        return _asking_t5(folder)
    model, bias, seeds = CausalModel(folder, coarse=True), None, np.random.default_rng(0)
    if recipe.afterwards == "quantised":
        coarsen(thefts.quantised(model.network))
    if recipe.afterwards == "cancelled":
        bias = thefts.cancelling(recipe.harvest, model)

    def ask(prompts: Sequence[str], sampling: Sampling) -> list[str]:
        rows = [generation(model, prompt, sampling, [seeds.integers(2**32)]) for prompt in prompts]
        list(finish(model, rows, bias))
        return [model.tokenizer.decode(one.tokens) for one in rows]

    return ask
