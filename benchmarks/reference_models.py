"""Networks and their training transcribed directly from the papers.

This is the baseline of the benchmarks and the reference of the tests, so it shares no code with
the library.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


class PlainFxpNet(nn.Module):
    """FXP-Net. The input is examples x regions x frames."""

    def __init__(self, regions: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(
                nn.Conv1d(regions, 128, 7, padding=3),
                nn.BatchNorm1d(128),
                nn.ReLU(),
                nn.MaxPool1d(2),
            ),
            *(nn.Conv1d(128, 128, 7), nn.ReLU(), nn.MaxPool1d(4, 2)),
            *(nn.Conv1d(128, 256, 5), nn.ReLU()),
            *(nn.Conv1d(256, 256, 5), nn.ReLU(), nn.MaxPool1d(4, 2)),
        )
        self.bottleneck = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(256, 256), nn.Linear(256, 32), nn.ReLU()
        )
        self.fuzzy = nn.ParameterList([0.1 * torch.randn(16, 32), torch.zeros(16), torch.zeros(16)])
        self.linear = nn.Linear(32, 2)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits, memberships and squared distances."""
        prototypes, log_widths, raw_weights = self.fuzzy
        z = self.bottleneck(self.encoder(x).mean(2))
        distances = ((z[:, None] - prototypes) ** 2).sum(2)
        memberships = torch.exp(-distances / (2 * log_widths.exp() ** 2))
        evidence = (functional.softplus(raw_weights) * memberships).view(-1, 2, 8).sum(2)
        return 0.7 * evidence + 0.3 * self.linear(z), memberships, distances

    def loss(self, x: Tensor, y: Tensor, class_weights: Tensor) -> Tensor:
        logits, memberships, distances = self(x)
        is_same_class = (torch.arange(16, device=x.device) // 8) == y[:, None]
        clustering = distances.masked_fill(~is_same_class, torch.inf).min(1).values.mean()
        separation = torch.exp(
            -distances.masked_fill(is_same_class, torch.inf).min(1).values
        ).mean()
        unit = functional.normalize(self.fuzzy[0], dim=1)
        diversity = ((unit @ unit.T - torch.eye(16, device=x.device)) ** 2).sum() / (16 * 15)
        sparsity = ((memberships / (memberships.sum(1, keepdim=True) + 1e-30)) ** 2).sum(1).mean()
        entropy = functional.cross_entropy(logits, y, class_weights)
        return entropy + 1e-2 * (clustering + separation) + 1e-3 * (diversity - sparsity)


def copy_weights(source: nn.Module, target: nn.Module) -> None:
    """Copy between two models whose tensors are in the same order."""
    pairs = zip(source.state_dict().values(), target.state_dict().values(), strict=True)
    for source_tensor, target_tensor in pairs:
        target_tensor.copy_(source_tensor.reshape(target_tensor.shape))


def run_plain_epoch(
    model: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    class_weights: Tensor,
    optimiser: torch.optim.Optimizer | None = None,
    use_bfloat16: bool = False,
) -> float:
    """Train if there is an optimiser, else validate. The loss is read region every step."""
    model.train(optimiser is not None)
    total = count = 0.0
    with torch.set_grad_enabled(optimiser is not None):
        for x, y in batches:
            x, y = x.to(class_weights.device), y.to(class_weights.device)
            with torch.autocast(x.device.type, torch.bfloat16, use_bfloat16):
                loss = model.loss(x, y, class_weights)
            if optimiser:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            total, count = total + loss.item() * len(y), count + len(y)
    return total / count


class PlainCnn(nn.Module):
    """The architecture paper's CNN. The input is examples x regions x frames."""

    def __init__(self, regions: int, dropout: float, pool: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Conv1d(inputs, filters, kernel, padding="same"),
                    nn.BatchNorm1d(filters),
                    nn.Linear(filters, filters // 16),
                    nn.Linear(filters // 16, filters),
                ]
            )
            for inputs, filters, kernel in ((regions, 128, 8), (128, 256, 5), (256, 128, 3))
        )
        self.pool = nn.MaxPool1d(2, ceil_mode=True) if pool else nn.Identity()
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(128, 2))

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm, squeeze, excite in self.blocks:
            x = norm(conv(x)).relu()
            x = self.pool(x * excite(squeeze(x.mean(2)).relu()).sigmoid()[..., None])
        return self.head(x.mean(2))

    def loss(self, x: Tensor, y: Tensor, class_weights: Tensor) -> Tensor:
        return functional.cross_entropy(self(x), y, class_weights)


class PlainClcem(nn.Module):
    """CLCEM, with one estimator per region, called in a loop."""

    def __init__(self, regions: int) -> None:
        super().__init__()
        side = ((regions - 2) // 2 - 2) // 2
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 8, 3), nn.LeakyReLU(0.33), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3), nn.LeakyReLU(0.33), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(16 * side * side, 256), nn.LeakyReLU(0.33)),
        )
        self.head = nn.Linear(256, 2)
        self.estimators = nn.ModuleList(
            nn.Sequential(nn.Linear(regions, 32), nn.ReLU(), nn.Linear(32, 256))
            for _ in range(regions)
        )

    def compute_errors(self, x: Tensor, features: Tensor) -> Tensor:
        estimates = (estimator(x[:, region]) for region, estimator in enumerate(self.estimators))
        return torch.stack([((estimate - features) ** 2).mean(0) for estimate in estimates])

    def compute_estimator_loss(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            features = self.encoder(x[:, None])
        return self.compute_errors(x, features).mean()

    def loss(self, x: Tensor, y: Tensor, class_weights: Tensor) -> Tensor:
        features = self.encoder(x[:, None])
        lowest, second = self.compute_errors(x, features).sort(0).values[:2]
        return (
            functional.cross_entropy(self.head(features), y, class_weights)
            + 0.1 * (lowest / second).mean()
        )
