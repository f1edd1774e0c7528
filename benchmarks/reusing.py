"""A plugin that lets a benchmark verify one model many times, and capture and start it only once."""

import onnxport


class Reusing:
    """Give it as a plugin to calls on one model. It closes the reference when its `with` block ends."""

    def __init__(self):
        self.capture = self.reference = None
        self._close = lambda: None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._close()

    @onnxport.hookimpl(tryfirst=True)
    def onnxport_capture(self):
        return self.capture

    @onnxport.hookimpl(tryfirst=True)
    def onnxport_reference(self):
        return self.reference

    @onnxport.hookimpl(wrapper=True, specname="onnxport_capture")
    def keep_capture(self):
        self.capture = yield
        return self.capture

    @onnxport.hookimpl(wrapper=True, specname="onnxport_reference")
    def keep_reference(self):
        reference = yield
        if self.reference is None and reference is not None:
            # The object itself is handed on, since a proxy could hide its optional methods.
            self.reference, self._close = reference, reference.close
            reference.close = lambda: None
        return reference
