from __future__ import annotations

from types import ModuleType

from ..repair import Repair, wrap
from ..runner_checkpoints import loader_in, read_for_script, with_safe_reader

# torchvision's names for these weights before 0.13, and its names for their models.
_RENAMED = {
    "inception_v3_google": "inception_v3",
    "shufflenetv2_x0.5": "shufflenet_v2_x0_5",
    "shufflenetv2_x1.0": "shufflenet_v2_x1_0",
}


@Repair("torch")
def load_without_running_code(torch: ModuleType) -> None:
    """Has torch.load open numpy's values and the old tar format, check sums, and run no code."""
    vars(torch).update(load=read_for_script)
    wrap(torch.hub, "load_state_dict_from_url", with_safe_reader)


@Repair("torch", on=("mmcv.runner.checkpoint", "mmengine.runner.checkpoint"))
def open_runner_checkpoints(module: ModuleType) -> None:
    """Lets a runner load and resume a checkpoint without running its pickle or its config."""
    wrap(*loader_in(module), with_safe_reader)


@Repair("torchvision>=0.14", on=("mmcv.runner.checkpoint",), beside="mmcv<1.6")
def find_torchvisions_first_weights(module: ModuleType) -> None:
    """Gives `torchvision://NAME` the weights that it has always meant, IMAGENET1K_V1."""
    models = module.torchvision.models

    # mmcv's own search would take a project's `detection` or `video` folder for torchvision's.
    def find(original: object) -> dict[str, str]:
        choices = {x: models.get_model_weights(x).__members__ for x in models.list_models(models)}
        urls = {k: x["IMAGENET1K_V1"].url for k, x in choices.items() if "IMAGENET1K_V1" in x}
        return {**urls, **{old: urls[new] for old, new in _RENAMED.items()}}

    wrap(module, "get_torchvision_models", find)
