"""Speed and memory beside the peers. tools/benchmark.py runs it."""
