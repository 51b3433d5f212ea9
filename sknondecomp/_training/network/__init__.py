"""Training a network. Only `params` can be imported without torch.

`params` holds what the user gave, `prefixes` routes names such as `module__width`, `skorch_net`
takes over a net's settings, and `defaults` resolves every "auto" into one frozen `Plan`. `trainer`
runs the stages in order, `stages` sets each one up, and `loop` is the skorch net that takes the
steps. All that they ask of a module is declared by `Ensemble`, in `nn/_ensemble.py`.
"""
