"""Drawing lessons from runs, keeping them up, and turning them into checks, skills and instructions."""
