"""What the model sees: the task, the ledger, the recent steps and notes."""
