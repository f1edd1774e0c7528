from onnxport_my_framework import Steps

from onnxport.testing import FrameworkConformance


class TestConformance(FrameworkConformance):
    framework = "my_framework"

    def make_model(self):
        return Steps(["tanh", "exp", "square"]), {"x": ("batch", 4)}
