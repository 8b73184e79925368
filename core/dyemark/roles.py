"""What files of dialogues call the model, and what it wrote."""

MODEL_ROLES = "assistant", "gpt", "chatgpt", "model", "bot", "bing", "bard"
REPLIES = "reply", "response", "output", "completion", "answer"
