"""Lazy optimizers in float64 NumPy, and the Keras arguments that each stands for."""

import numpy as np

FTRL = {
    "l1_regularization_strength": 0.3,
    "l2_regularization_strength": 0.2,
    "l2_shrinkage_regularization_strength": 0.1,
    "beta": 0.4,
}
CONFIGS = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "adagrad": ("Adagrad", {}),
    "rowwise": ("RowwiseAdagrad", {}),
    "adam": ("Adam", {}),
    "amsgrad": ("Adam", {"amsgrad": True, "beta_2": 0.5}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop_momentum": ("RMSprop", {"momentum": 0.5}),
    "rmsprop_centered": ("RMSprop", {"centered": True}),
    "rmsprop_both": ("RMSprop", {"momentum": 0.5, "centered": True}),
    "ftrl": ("Ftrl", FTRL),
    "ftrl_power": ("Ftrl", {**FTRL, "learning_rate_power": -0.3}),
}
RATE = 0.125


class LazyReference:
    def __init__(self, name, table, weight_decay=0):
        self.name, self.weight_decay, self.steps = name, weight_decay, 0
        self.table = np.array(table, np.float64)
        # Keras's constant initializer rounds to float32.
        starts_at = (
            np.float32(0.1) if CONFIGS[name][0] in ("Adagrad", "RowwiseAdagrad", "Ftrl") else 0
        )
        self.slots = np.zeros([3, *self.table.shape])
        self.slots[0] = starts_at

    def step(self, indices, values):
        self.steps += 1
        merged = np.zeros_like(self.table)
        np.add.at(merged, indices, np.asarray(values, np.float64))
        rows = np.unique(indices)
        weights, slots = self.table[rows] * (1 - RATE * self.weight_decay), self.slots[:, rows]
        self.table[rows] = self._rule(merged[rows], weights, slots)
        self.slots[:, rows] = slots

    def _rule(self, g, w, s):
        kind, options = CONFIGS[self.name]
        if kind == "SGD":
            momentum = options.get("momentum", 0)
            s[0] = momentum * s[0] - RATE * g
            return w + (momentum * s[0] - RATE * g if options.get("nesterov") else s[0])
        if kind == "Adam":
            beta_2 = options.get("beta_2", 0.999)
            s[0] = 0.9 * s[0] + 0.1 * g
            s[1] = beta_2 * s[1] + (1 - beta_2) * g**2
            s[2] = np.maximum(s[2], s[1]) if options.get("amsgrad") else s[1]
            rate = RATE * np.sqrt(1 - beta_2**self.steps) / (1 - 0.9**self.steps)
            return w - rate * s[0] / (np.sqrt(s[2]) + 1e-7)
        if kind == "RMSprop":
            variance = s[0] = 0.9 * s[0] + 0.1 * g**2
            mean = 1 + ("momentum" in options)
            if options.get("centered"):
                s[mean] = 0.9 * s[mean] + 0.1 * g
                variance = variance - s[mean] ** 2
            change = RATE * g / np.sqrt(variance + 1e-7)
            if "momentum" in options:
                change = s[1] = 0.5 * s[1] + change
            return w - change
        if kind == "Ftrl":
            power = -options.get("learning_rate_power", -0.5)
            s[1] += g + 0.2 * w - ((s[0] + g**2) ** power - s[0] ** power) / RATE * w
            s[0] += g**2
            shrunk = np.sign(s[1]) * np.maximum(np.abs(s[1]) - 0.3, 0)
            return -shrunk / ((s[0] ** power + 0.4) / RATE + 0.4)
        row_axes = tuple(range(1, g.ndim)) if kind == "RowwiseAdagrad" else ()
        s[0] += np.mean(g**2, axis=row_axes, keepdims=True)
        return w - RATE * g / np.sqrt(s[0] + 1e-7)
