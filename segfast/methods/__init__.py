"""The training methods. A method's step maps tensors to tensors, and reads no value on the host."""
