"""From windows of sound to the backbone's input, a whole batch at a time, on their device."""

from dataclasses import dataclass

from torch import Tensor, nn

from twofold.data.batches import Augmentation


@dataclass(frozen=True)
class SoundBatcher:
    """As `ImageBatcher`, for `(batch, samples)` waveforms."""

    front_end: nn.Module

    def places(self, augmentation: Augmentation, chance: Tensor) -> Tensor:
        return chance[:, 1:3]

    def augment(self, waves: Tensor, augmentation: Augmentation, chance: Tensor) -> Tensor:
        """The backbone's training inputs."""
        return self.front_end(waves)

    def inputs(self, waves: Tensor) -> Tensor:
        """The whole model's inputs. Its first layer is the front end."""
        return waves
