"""The models of timm and torchvision, with the preprocessing that belongs to their weights."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from torch import nn

from twofold.errors import InputError, require, require_choice
from twofold.models.architecture import Architecture, Weights

# torchvision's two Inceptions. They train without their auxiliary classifiers, as in the DPN paper,
# and take the inputs on -1 to 1 that their weights expect, with no conversion inside.
_INCEPTIONS = "googlenet", "inception_v3"


def timm_architecture(name: str) -> Architecture:
    """`name` is such as `resnet18` or `resnet18.a1_in1k`."""
    import timm

    family, _, tag = name.partition(".")
    require_choice("timm model", family, timm.list_models())
    if tag:
        tagged = timm.list_models(f"{family}.*", include_tags=True)
        require_choice("timm model", name, tagged or [family])
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    name = f"{family}.{config.tag}" if config.tag else family

    def build(channels: int, classes: int, pretrained: bool = False) -> nn.Module:
        with _downloading(f"timm/{name}", pretrained):
            return timm.create_model(name, pretrained, num_classes=classes, in_chans=channels)

    def require_available() -> None:
        if config.hf_hub_id and not (config.file or config.state_dict):
            with _downloading(f"timm/{name}", pretrained=True):
                _reach_hub(config.hf_hub_id, config.hf_hub_filename)

    mean, std = tuple(config.mean), tuple(config.std)
    weights = Weights(partial(build, pretrained=True), mean, std, require_available)
    channels, height, width = config.input_size
    is_cropped = config.crop_mode == "center" and height == width
    return Architecture(
        build,
        channels=channels,
        size=(height, width),
        classes=config.num_classes or 1000,
        short_side=max(int(height / config.crop_pct), height) if is_cropped else None,
        any_size=not config.fixed_input_size,
        interpolation=config.interpolation,
        weights=weights if config.has_weights else None,
        full_name=f"timm/{name}",
    )


def torchvision_architecture(name: str) -> Architecture:
    """`name` is such as `resnet50` or `resnet50.IMAGENET1K_V1`."""
    from torchvision import models

    family, _, tag = name.partition(".")
    require_choice("torchvision model", family, models.list_models(models))
    choices = models.get_model_weights(family).__members__
    require_choice(f"weights of {family}", tag or "DEFAULT", choices)
    published = choices[tag or "DEFAULT"]
    transforms = published.transforms()
    size = transforms.crop_size[0]
    options: dict[str, Any] = {"image_size": size} if family.startswith("vit_") else {}
    mean, std = tuple(transforms.mean), tuple(transforms.std)
    if family in _INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True}
        mean = std = (0.5, 0.5, 0.5)

    def build(channels: int, classes: int) -> nn.Module:
        require(channels == 3, "input.channels", channels, "3 for torchvision's models")
        return models.get_model(family, num_classes=classes, **options)

    def build_pretrained(channels: int, classes: int) -> nn.Module:
        model = build(channels, classes)
        with _downloading(f"torchvision/{name}", pretrained=True):
            source = models.get_model(family, weights=published).state_dict()
        # Only the classifier differs in shape, and it stays as it was initialised.
        state = model.state_dict()
        model.load_state_dict(
            {k: source[k] if source[k].shape == v.shape else v for k, v in state.items()}
        )
        return model

    return Architecture(
        build,
        size=(size, size),
        classes=1000,
        any_channels=False,
        any_size=not family.startswith(("vit_", "maxvit")),
        short_side=max(transforms.resize_size[0], size),
        interpolation=transforms.interpolation.value,
        weights=Weights(build_pretrained, mean, std),
        full_name=f"torchvision/{family}.{published.name}",
    )


def _reach_hub(model: str, filename: str | None) -> None:
    """Raise unless the weights are cached or the hub answers. Its client retries for a minute."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError

    repository, _, revision = model.partition("@")
    names = [filename or "pytorch_model.bin", "model.safetensors", "open_clip_model.safetensors"]
    cached = (try_to_load_from_cache(repository, n, revision=revision or None) for n in names)
    if not any(isinstance(path, str) for path in cached):
        with suppress(HfHubHTTPError):  # an answer, which the download will explain
            get_hf_file_metadata(hf_hub_url(repository, names[1]), timeout=2.5)


@contextmanager
def _downloading(name: str, pretrained: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each download client has errors of its own
        if not pretrained:
            raise
        raise InputError(
            f"cannot get the weights of {name} ({error}); check the network, or use "
            "--no-pretrained to train from scratch"
        ) from error
