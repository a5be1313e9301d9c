"""Questions, their prompts, and the arithmetic from probabilities to answers. No I/O."""
