"""`ask`: an answer from memory, by the cheapest tier that can give one."""
