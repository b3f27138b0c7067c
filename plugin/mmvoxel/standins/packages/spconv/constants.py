"""The switches of `spconv.constants` that projects set."""

DEFAULTS = {
    "SPCONV_ALLOW_TF32": None,  # until it is set, torch's switch decides
    # Our rows are always sorted, which satisfies either value.
    "SPCONV_USE_DIRECT_TABLE": True,
    "SPCONV_DO_SORT": True,
}
