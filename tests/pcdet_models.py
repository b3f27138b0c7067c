"""Takes a loss step and predicts with a yaml of OpenPCDet, on KITTI's frame 000008.

The frame goes through the yaml's own point encoding and processors. Cameras see noise, and no
weights are downloaded. Run it in OpenPCDet's tools/.
"""

import numpy as np
import torch
from PIL import Image

import kitti_scene as scene

HEIGHT, WIDTH = 96, 320


def _one_camera():
    from pcdet.utils.calibration_kitti import Calibration

    camera, mounting = scene.intrinsics(HEIGHT, WIDTH)[:3], scene.LIDAR_TO_CAMERA
    return dict(
        images=np.random.rand(HEIGHT, WIDTH, 3).astype(np.float32),
        image_shape=np.int32([HEIGHT, WIDTH]),
        depth_maps=np.full((HEIGHT, WIDTH), 9, np.float32),
        gt_boxes2d=scene.image_boxes(HEIGHT, WIDTH),
        trans_lidar_to_cam=mounting,
        trans_cam_to_img=camera,
        calib=Calibration(dict(P2=camera, R0=np.eye(3), Tr_velo2cam=mounting[:3])),
    )


def _six_cameras(height, width):
    camera, mounting = scene.intrinsics(height, width), scene.LIDAR_TO_CAMERA
    noise = np.random.randint(256, size=(height, width, 3), dtype=np.uint8)
    each = dict(
        camera_imgs=Image.fromarray(noise),
        img_process_infos=np.array([1, (0, 0, width, height), False, 0], object),
        camera_intrinsics=camera,
        camera2lidar=mounting.T,
        lidar2image=camera @ mounting,
    )
    return {name: [value] * 6 for name, value in each.items()}


def _frame(config):
    data = config.DATA_CONFIG
    boxes = scene.cars()
    boxes[:, 2] += boxes[:, 5] / 2
    moving = np.pad(boxes, [(0, 0), (0, 2)])
    has_speed = data.get("PRED_VELOCITY") or data.get("TRAIN_WITH_SPEED")
    frame = dict(
        points=scene.cloud(len(data.POINT_FEATURE_ENCODING.src_feature_list)),
        gt_boxes=moving if has_speed else boxes,
        gt_names=np.array([config.CLASS_NAMES[0]] * len(boxes)),
    )
    if "images" in data.get("GET_ITEM_LIST", ()):
        frame.update(_one_camera())
    if "CAMERA_CONFIG" in data:
        frame.update(_six_cameras(*data.CAMERA_CONFIG.IMAGE.FINAL_DIM))
    if data.get("USE_PREDBOX"):  # MPPNet refines another model's boxes, over several frames
        frames = 1 - data.SEQUENCE_CONFIG.SAMPLE_OFFSET[0]
        frame["points"][:, -1] = np.arange(len(frame["points"])) % frames * 0.1
        ones = np.ones((frames, len(boxes)))
        frame.update(roi_boxes=np.stack([moving] * frames), roi_scores=ones, roi_labels=ones)
    return frame


def _batch(dataset, config):
    from pcdet.models import load_data_to_gpu

    size = 1 + (config.MODEL.NAME == "CaDDN" and dataset.training)  # it normalizes whole images
    batch = dataset.collate_batch([dataset.prepare_data(_frame(config)) for _ in range(size)])
    load_data_to_gpu(batch)
    return batch


def step_and_predict(name):
    """Returns how many boxes were predicted. The ops must be replaced first."""
    from easydict import EasyDict
    from pcdet.config import cfg_from_yaml_file
    from pcdet.datasets import DatasetTemplate
    from pcdet.models import build_network

    config = cfg_from_yaml_file(f"cfgs/{name}", EasyDict())
    config.DATA_CONFIG.DATA_AUGMENTOR = []
    if config.MODEL.NAME == "CaDDN":
        config.MODEL.VFE.FFN.DDN.ARGS.pretrained_path = None
    config.MODEL.get("BACKBONE_3D", {})["IMG_PRETRAIN"] = None
    config.MODEL.get("IMAGE_BACKBONE", {})["INIT_CFG"] = None
    torch.manual_seed(0)
    np.random.seed(0)
    training, testing = (DatasetTemplate(config.DATA_CONFIG, config.CLASS_NAMES, x) for x in (1, 0))
    model = build_network(config.MODEL, len(config.CLASS_NAMES), training)
    first = next(each for each in model.parameters() if each.dim() > 1)
    loss = model(_batch(training, config))[0]["loss"].mean()
    loss.backward()
    assert 0 < float(loss) < np.inf and first.grad.isfinite().all() and first.grad.any()
    torch.optim.Adam(model.parameters(), 1e-5).step()
    with torch.no_grad():
        (found,), _ = model.eval()(_batch(testing, config))
    assert found["pred_scores"].isfinite().all()
    return len(found["pred_scores"])
