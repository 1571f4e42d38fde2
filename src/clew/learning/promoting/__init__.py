"""Turning a lesson into a check, a skill, or a block of instructions. These plan, and write nothing."""
