"""Ollama's recipe for a tuned model."""

from typing import Any

CONTEXT = 2048  # tokens; the longest of the coach's prompts, with its reply, is far shorter


def modelfile(tokenizer: Any) -> str:
    """Ollama's templates are Go's, so the model's own is filled in with their placeholders."""
    chat = [{"role": "system", "content": "{{ .System }}"}, {"role": "user", "content": "{{ .Prompt }}"}]
    template = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    template = template.removeprefix(tokenizer.bos_token) if getattr(tokenizer, "add_bos_token", False) else template
    settings = {"stop": tokenizer.eos_token, "temperature": 0, "repeat_penalty": 1, "num_ctx": CONTEXT}
    parameters = "".join(f"PARAMETER {name} {value}\n" for name, value in settings.items())
    return f'FROM .\nTEMPLATE """{template}{{{{ .Response }}}}"""\n{parameters}'
