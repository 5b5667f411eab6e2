"""Random checkpoints in published shapes. They measure speed and memory, and say nothing of quality."""
