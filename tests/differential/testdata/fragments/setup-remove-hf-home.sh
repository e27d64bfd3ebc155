#: needs hf
rm -rf "$HF_HOME"
