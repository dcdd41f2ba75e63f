"""The settings of the fuzzy prototype head. The defaults are Table 2 of the FXP-Net paper."""

from boldlens.settings import Count, Fraction, NonNegative, Positive, Section


class HeadSettings(Section):
    latent: Count = 32  # dimensions of the latent space
    prototypes_per_class: Count = 8
    temperature: Positive = 1.0  # divides the prototype logits
    initial_width: Positive = 1.0  # of each prototype's Gaussian membership function
    mixing: Fraction = 0.7  # lambda in FXP-Net, Eq. 9
    # The weights of the regularisers in the loss (FXP-Net, Eq. 10).
    clustering: NonNegative = 1e-2
    separation: NonNegative = 1e-2
    diversity: NonNegative = 1e-3
    sparsity: NonNegative = 1e-3
