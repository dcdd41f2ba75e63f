import pytest
import torch
from torch import nn

from benchmarks.reference_models import PlainCnn, copy_weights
from boldlens.explain.attribution import compute_gradient_x_input
from boldlens.models.cnn import MaskedBatchNorm
from boldlens.models.transformer import encode_positions
from tests.models.factories import build_network

VARIANTS = [
    ("cnn", {"pool": True}),
    ("cnn", {"readout": "last"}),
    ("lstm", {"bidirectional": True, "layers": 2}),
    ("lstm", {"bidirectional": True, "readout": "mean"}),
    ("lstm_cnn", {}),
    ("transformer", {}),
    ("transformer", {"readout": "mean"}),
    ("mean_mlp", {}),
]


def draw_padded_runs(lengths, region_count=5):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randn(len(lengths), max(lengths), region_count) * mask[..., None], mask


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_padding_changes_neither_output_nor_attribution(name, settings, hardware):
    device = hardware("float32")
    model = build_network(name, 5, **settings).to(device.torch).eval()
    x, mask = (tensor.to(device.torch) for tensor in draw_padded_runs([13, 30]))
    padded = compute_gradient_x_input(model, x, mask, False, device)
    unpadded = compute_gradient_x_input(model, x[:1, :13], None, False, device)
    assert torch.allclose(padded.scores[0], unpadded.scores[0], atol=1e-5)
    assert torch.allclose(padded.magnitude[0], unpadded.magnitude[0], rtol=1e-3, atol=0)


def test_masked_batch_norm_matches_batch_norm_of_unpadded_frames():
    x, mask = draw_padded_runs([4, 9])
    norm, reference = MaskedBatchNorm(5), nn.BatchNorm1d(5)
    assert torch.allclose(norm(x + 3, mask)[mask], reference(x[mask] + 3), atol=1e-5)
    assert torch.allclose(norm.running_var, reference.running_var)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("pool", [False, True])
def test_cnn_matches_reference_implementation(pool):
    model, reference = build_network("cnn", 5, pool=pool, dropout=0), PlainCnn(5, 0, pool)
    copy_weights(model, reference)
    x, _ = draw_padded_runs([21, 21, 21])
    assert torch.allclose(model(x), reference(x.mT), atol=1e-5)


def test_lstm_matches_torch_lstm_on_packed_sequences():
    branch = build_network("lstm", 5, bidirectional=True, layers=2, hidden=4).branch.eval()
    reference = nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True)
    interleaved = nn.ModuleList()
    for directions in zip(branch.forwards, branch.backwards, strict=True):
        interleaved.extend(directions)
    copy_weights(interleaved, reference)
    x, mask = draw_padded_runs([9, 4])
    _, (final_states, _) = reference(nn.utils.rnn.pack_padded_sequence(x, [9, 4], batch_first=True))
    expected = torch.cat([final_states[2], final_states[3]], 1)
    assert torch.allclose(branch(x, mask), expected, atol=1e-6)


def test_transformer_matches_torch_encoder_layer():
    model = build_network("transformer", 5, layers=1, heads=2, head_size=4).eval()
    layer = model.encoders[0]
    reference = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    attention = reference.self_attn
    with torch.no_grad():
        attention.in_proj_weight.copy_(torch.cat([layer.query.weight, layer.key_value.weight]))
        attention.in_proj_bias.copy_(torch.cat([layer.query.bias, layer.key_value.bias]))
    attention.out_proj = layer.mix
    reference.linear1, _, reference.linear2 = layer.feed
    x, mask = draw_padded_runs([9, 4])
    embedded = model.embed(x) + encode_positions(9, 8, x.device)
    encoded = reference(embedded, src_key_padding_mask=~mask)
    assert torch.allclose(model(x, mask), model.head(encoded[:, 0]), atol=1e-5)
    assert encode_positions(3, 4, x.device)[2].tolist() == pytest.approx(
        [0.9093, -0.4161, 0.02, 0.9998], abs=1e-4
    )
