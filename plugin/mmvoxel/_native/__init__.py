"""The bridge to the native library: its C interface, loading it, calling it and defining ops."""
