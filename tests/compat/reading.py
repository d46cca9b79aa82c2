"""What the tests of compat.tfra share."""


def read(run, variable):
    keys, values = run(variable.export())
    return dict(zip(keys.tolist(), values.tolist(), strict=True))
