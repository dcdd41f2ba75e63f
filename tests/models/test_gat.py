import torch
from torch.nn import functional

from boldlens.models.gat import GraphAttention


def test_graph_attention_matches_loop_over_neighbours():
    layer = GraphAttention(5, head_count=2, head_size=3)
    nodes = torch.randn(1, 4, 5)
    is_neighbour = torch.eye(4, dtype=torch.bool) | (torch.rand(4, 4) < 0.5)
    attention_mask = torch.zeros(4, 4).masked_fill(~is_neighbour, -torch.inf)
    actual = layer(nodes, attention_mask)[0].unflatten(1, (2, 3))
    messages = layer.project(nodes)[0].unflatten(1, (2, 3))
    skipped = layer.skip(nodes)[0].unflatten(1, (2, 3))
    for node in range(4):
        for head, (receiver_weights, sender_weights) in enumerate(layer.attend.mT):
            incoming = messages[is_neighbour[node], head]
            logits = messages[node, head] @ receiver_weights + incoming @ sender_weights
            attention = functional.leaky_relu(logits, 0.2).softmax(0)
            expected = functional.elu(attention @ incoming + skipped[node, head])
            assert torch.allclose(actual[node, head], expected, atol=1e-6)
