"""The ops' forward passes in torch ops that have standard ONNX forms, for torch.onnx.export.

Each function takes its op's arguments. The torch ops are chosen for what they become:

- Rows are numbered from 1, and row 0 is a row of zeros that stands for "none". A point that is
  dropped is read from it, or added to it and cut off, so no shape depends on a mask.
- Sums use ScatterElements. onnxruntime's ScatterND adds from several threads without a lock.
- Integers are divided with `//`. `torch.div` would go through float32.
- No integer passes 2^31, since OpenVINO holds them in 32 bits.
- Nothing is sorted. A sort becomes a TopK of all the rows, which TensorRT limits.
"""
