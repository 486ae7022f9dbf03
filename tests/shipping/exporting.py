"""Running an exported file with onnxruntime."""

import numpy as np
import onnx
import onnxruntime

from gpublas import gpuarray


def session(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def shapesIn(runner):
    return {x.name: x.shape for x in runner.get_inputs()}


def flat(tree):
    return [leaf for item in tree for leaf in flat(item)] if isinstance(tree, list | tuple) else [tree]


def upload(tree):
    return [upload(item) for item in tree] if isinstance(tree, list | tuple) else gpuarray.to_gpu(tree)


def assertAgrees(runner, net, data, **options):
    """Both are float32, so each differs from the true values by a few roundings."""
    feed = dict(zip(shapesIn(runner), flat([data, *options.values()]), strict=True))
    expected = [x.get() for x in flat(net(upload(data), **{key: upload(x) for key, x in options.items()}))]
    for got, wanted in zip(runner.run(None, feed), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=4e-6 * scale)
        else:
            np.testing.assert_array_equal(got, wanted)
