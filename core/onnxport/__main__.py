from onnxport._cli import main

main()
