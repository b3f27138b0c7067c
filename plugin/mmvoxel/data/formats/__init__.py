import numpy as np
def read_points(path, **options):
    if str(path).endswith('.npy'): return np.load(path).astype(np.float32)
    import pyarrow.feather as f
    t = f.read_table(path)
    return np.stack([t[c].to_numpy().astype(np.float32) for c in ('x','y','z','intensity')],1)
