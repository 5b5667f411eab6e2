"""A tiny random DETR."""

import torch
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

SIZE = {"shortest_edge": 150, "longest_edge": 260}


def small_resnet(**settings):
    shape = dict(embedding_size=10, hidden_sizes=[20, 44, 72, 300], depths=[2, 1, 2, 1], out_features=["stage4"])
    return dict(backbone_config=ResNetConfig(**shape | settings))


def save_detr(folder, size=SIZE, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    shape = dict(d_model=48, encoder_layers=2, decoder_layers=2, encoder_ffn_dim=40, decoder_ffn_dim=56, num_queries=70)
    config = DetrConfig(**shape, encoder_attention_heads=2, decoder_attention_heads=3, num_labels=5, **settings)
    model = DetrForObjectDetection(config)
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(std=1 if "query" in name else tensor[0].numel() ** -0.5)
        elif name.endswith(("running_var", "weight")):
            tensor.uniform_(0.7, 1.3)
        elif tensor.is_floating_point():
            tensor.normal_(std=0.1)
    model.to(dtype).save_pretrained(folder)
    DetrImageProcessor(size=size).save_pretrained(folder)
    return folder
