"""Names that a `SparseEncoder` holds if 0.1.0 pickled it whole. Nothing reads them."""


class FrozenEncoder: ...


class _Step: ...
