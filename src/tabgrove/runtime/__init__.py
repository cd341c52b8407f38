"""What a fit runs on: compiled kernels, threads, the clock, Ray, memory and the progress bar."""
