"""The parameters of TV-L1, and the pyramid that they imply."""

from dataclasses import dataclass

MIN_LEVEL_SIZE = 16  # pixels per side


@dataclass(frozen=True)
class Parameters:
    """The TV-L1 parameters, with the meanings and defaults of OpenCV's CUDA implementation."""

    tau: float = 0.25
    lambda_: float = 0.15
    theta: float = 0.3
    scales: int = 5
    warps: int = 5
    epsilon: float = 0.01
    iterations: int = 300
    scale_step: float = 0.8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"{name} must be positive, got {value}")
        if self.scale_step >= 1:
            raise ValueError(f"scale_step must be below 1, got {self.scale_step}")
        if self.iterations % 2:
            raise ValueError(f"iterations must be even, got {self.iterations}")

    def compute_pyramid_sizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """Return each pyramid level's (height, width), largest first."""
        sizes = [(height, width)]
        while len(sizes) < self.scales:
            height = round(height * self.scale_step)
            width = round(width * self.scale_step)
            if min(height, width) < MIN_LEVEL_SIZE:
                break
            sizes.append((height, width))
        return sizes
