#include <hip/hip_runtime.h>
#include <miopen/miopen.h>

int main() {
    float values[] = {-1, 2}, one = 1, zero = 0, *x;
    miopenHandle_t handle;
    miopenTensorDescriptor_t shape;
    miopenActivationDescriptor_t relu;
    if (hipMalloc(&x, sizeof values) || hipMemcpyAsync(x, values, sizeof values, hipMemcpyHostToDevice) ||
        miopenCreate(&handle) || miopenCreateTensorDescriptor(&shape) ||
        miopenSet4dTensorDescriptor(shape, miopenFloat, 1, 1, 1, 2) || miopenCreateActivationDescriptor(&relu) ||
        miopenSetActivationDescriptor(relu, miopenActivationRELU, 0, 0, 0) ||
        miopenActivationForward(handle, relu, &one, shape, x, &zero, shape, x) ||
        hipMemcpyDtoH(values, x, sizeof values))
        return 1;
    printf("%g %g\n", values[0], values[1]);
}
