# Flink ships inside the PyFlink package. The plug-in needs a compiler, which a bare runtime lacks.
command -v javac >/dev/null || debian default-jdk-headless
conda flink apache-flink=2.1.0
