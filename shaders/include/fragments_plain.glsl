{# Without matrix units a fragment is one pixel by four channels, and belongs to one invocation. #}
int worker() { return int(gl_LocalInvocationID.x); }
int thread() { return 0; }

#define Sums T
#define NO_SUMS T(unseen_zero())
#define Operand QUAD
Operand operand(Inputs x) { return x.quads[0]; }
T sum_quad(Sums sum, int quad) { return sum; }
