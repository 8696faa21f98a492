"""The size that each step trains at. Coarse shapes need fewer pixels, and so less work."""

from typing import Any

LEAST_TRAIN_SIZE = 80  # for train_sizes; a smaller picture has no detail to spare


def side_at(model: Any, step: int, epoch: int) -> int | None:
    """By a Classifier's low_res_epochs or train_sizes. None means the full size."""
    size, shares = model.spec.image_size, model.hparams.train_sizes
    is_early = epoch < model.hparams.low_res_epochs and model.kind.any_size
    if not (is_early or (shares and model.kind.takes_smaller and size > LEAST_TRAIN_SIZE)):
        return None
    progress = step and step / model.trainer.estimated_stepping_batches  # the head is fitted before that is known
    if is_early:
        return max(size * 3 // 4, 16) if progress < 0.5 else None  # even a short run ends at full size
    share = shares[min(int(progress * len(shares)), len(shares) - 1)]
    return model.kind.nearest(max(size * share, LEAST_TRAIN_SIZE))
