"""Time PETSc's Jacobi-preconditioned CG on a saved matrix. PETSc's own Python runs this file."""

import json
import sys
import time

import numpy as np
from petsc4py import PETSc
from scipy import sparse


def timed(matrix: sparse.csr_array, kind: str) -> dict[str, float]:
    operator = PETSc.Mat().createAIJ(matrix.shape, csr=(matrix.indptr, matrix.indices, matrix.data))
    operator.setOption(PETSc.Mat.Option.SYMMETRIC, True)
    operator = operator.convert(kind)
    solver = PETSc.KSP().create()
    solver.setOperators(operator)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=1e-6, max_it=10**5)
    x, b = operator.createVecs()
    b.set(1.0)
    seconds = np.inf
    for _ in range(2):
        start = time.perf_counter()
        solver.solve(b, x)
        seconds = min(seconds, time.perf_counter() - start)
    residual = np.linalg.norm(1 - matrix @ x.array) / np.sqrt(len(x.array))
    return {"seconds": seconds / solver.getIterationNumber(), "residual": residual}


if __name__ == "__main__":
    print(json.dumps({kind: timed(sparse.load_npz(sys.argv[1]), kind) for kind in ("aij", "sbaij")}))
