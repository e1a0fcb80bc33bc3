"""The policy's tunables. Each states its meaning, unit and default here and nowhere else."""

from pydantic import BaseModel, ConfigDict, Field

MIN_HORIZON_S = 2.0
MAX_HORIZON_S = 600.0
COST_BYTES = 4096
"""What `page_cost_s` is the cost of, whatever the host's page size: larger pages take longer."""


class Settings(BaseModel):
    """How one target is tiered."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    horizon_s: float = Field(
        default=10.0,
        ge=MIN_HORIZON_S,
        le=MAX_HORIZON_S,
        description="How far ahead the model looks. Memory needed sooner is not paged out.",
    )
    stall_share: float = Field(
        default=0.001,
        gt=0,
        le=1,
        description="The share of wall time that the target may lose to memory stalls.",
    )
    save_share: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="A share of the target's memory to keep paged out, in place of a stall budget.",
    )
    warmup_s: float = Field(
        default=30.0,
        ge=0,
        description="How long memory is watched before any of it is paged out.",
    )
    move_bytes_per_s: int = Field(
        default=128 << 20,
        gt=0,
        description="The most memory that is paged out and prefetched in a second, together.",
    )
    page_cost_s: float = Field(
        default=6e-6,
        gt=0,
        description="The least stall that is charged for each refaulted 4 KiB.",
    )

    def refault_cost_s(self, size_bytes: float) -> float:
        """The nominal stall for faulting this much back."""
        return float(size_bytes) / COST_BYTES * self.page_cost_s
