"""Mixed clients and random faults on real models, with the daemon watched from outside."""
