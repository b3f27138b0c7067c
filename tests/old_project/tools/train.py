import argparse

import tiny_plugin  # noqa: F401
import torch
from mmcv import Config, DictAction
from mmcv.runner import init_dist
from mmdet.apis import train_detector
from mmdet.datasets import build_dataset
from mmdet.models import build_detector
from mmdet.utils import collect_env, get_root_logger

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("config")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction)
    parser.add_argument("--local_rank", type=int)
    args = parser.parse_args()
    cfg = Config.fromfile(args.config)
    cfg.merge_from_dict(args.cfg_options)
    cfg.device = "cuda" if torch.cuda.is_available() else "cpu"
    init_dist("pytorch", **cfg.dist_params)
    get_root_logger(log_level=cfg.log_level)
    torch.manual_seed(cfg.seed)
    model, dataset = build_detector(cfg.model), build_dataset(cfg.data.train)
    meta = dict(config=cfg.pretty_text, env_info=str(collect_env()))
    train_detector(model, dataset, cfg, distributed=True, validate=True, timestamp="", meta=meta)
