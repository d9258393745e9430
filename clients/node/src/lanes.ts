/**
 * Runs work once all earlier work of its lanes has finished and a slot is free. It outlives streams, so a lane that
 * comes again waits for its old handler.
 */
export class Lanes {
  #free: number;
  readonly #waitingForSlot = new Set<() => void>();
  readonly #last = new Map<string, Promise<void>>();

  constructor(slots: number) {
    this.#free = slots;
  }

  add(lanes: readonly string[], work: () => Promise<void>): void {
    const earlier = lanes.flatMap((lane) => this.#last.get(lane) ?? []);
    const turn = this.#run(earlier, work).finally(() => {
      for (const lane of lanes) if (this.#last.get(lane) === turn) this.#last.delete(lane);
    });
    for (const lane of lanes) this.#last.set(lane, turn);
  }

  /** Resolves once all that has been added has finished. */
  done(): Promise<unknown> {
    return Promise.allSettled(this.#last.values());
  }

  async #run(earlier: Promise<void>[], work: () => Promise<void>): Promise<void> {
    await Promise.allSettled(earlier);
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waitingForSlot.add(resolve));
    await work().finally(() => this.#passSlotOn());
  }

  #passSlotOn(): void {
    const next = this.#waitingForSlot.values().next().value;
    if (next) {
      this.#waitingForSlot.delete(next);
      next();
    } else {
      this.#free++;
    }
  }
}
