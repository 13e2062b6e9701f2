"""`ng.quantize`: post-training quantization of any loaded model.

`models` has the function itself. `sites` finds the products and the gathers that read weights, and `rounding`
turns those weights into codes. `calibration` measures the activations, `rewriting` puts the conversions into
the program, and `report` says what was lost. The compiler's own passes then make integer products of it.
"""
