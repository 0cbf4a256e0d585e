"""The page of ``mmseg-cod serve``. Python computes every pixel and count, and the JavaScript only displays them."""
