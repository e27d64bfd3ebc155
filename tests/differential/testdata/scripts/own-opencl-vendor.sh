#: env NVIDIA_DRIVER_CAPABILITIES=all
#: start 0
mkdir -p /etc/OpenCL/vendors
echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
cat /etc/OpenCL/vendors/nvidia.icd
