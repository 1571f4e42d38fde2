"""Teaching a small model to coach: examples from traces, a LoRA adapter, and scores on recorded runs."""
