"""llama.cpp in a worker process. Only the `worker` package loads the library."""
