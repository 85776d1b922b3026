"""A user's model with `--cuda`, on the stand-in."""

from support.onnx_files import write

TEXT = """(float[N, 1, 3, 4] x) => (float[N, 10] y) {
    c = Conv<pads = [1, 0, 1, 1]>(x, filters)
    p = MaxPool<kernel_shape = [2, 2]>(c)
    n = LayerNormalization(p, gain)
    g = Gelu(n)
    t = Transpose<perm = [0, 1, 3, 2]>(g)
    s = MatMul(g, t)
    a = Softmax(s)
    f = Flatten(a)
    y = Gemm(f, w)
}"""


def test_it_has_the_bits_of_the_cpu(stand_in, tmp_path):
    net = write(tmp_path / "net.onnx", TEXT, {"filters": (2, 1, 3, 2), "gain": (3,), "w": (8, 10)})
    run = "--dataset synthetic --samples 50 --features 12 -bs 20 -e 2 --solver halp --format e4m3"
    cpu, gpu = (stand_in.train(run, "--rounding stoc --model", net, x) for x in ("", "--cuda"))
    assert [row["train_loss"] for row in gpu] == [row["train_loss"] for row in cpu]
