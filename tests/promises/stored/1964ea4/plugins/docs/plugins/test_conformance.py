from onnxport.testing import FrameworkConformance, RuntimeConformance


class TestFramework(FrameworkConformance):
    framework = "mxnet"

    def make_model(self):
        return "examples/digits", {"data": ("batch", 1, 8, 8)}


class TestRuntime(RuntimeConformance):
    runtime = "onnxruntime"
