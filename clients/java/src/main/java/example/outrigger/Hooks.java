package example.outrigger;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.function.Consumer;

/**
 * Decides when the hooks for partitions run, and keeps jobs back until their partitions are prepared. It outlives
 * streams, and has no thread: the consumer runs what {@link #next} gives.
 */
final class Hooks {
    /** One call of a hook. {@code run} is made without the consumer's lock, and {@code succeeded} with it. */
    record Due(Callable<Void> run, Runnable succeeded) {}

    /** An event that the hooks have not finished with. */
    private static final class Step {
        final boolean gained;
        /** Those for which the hook has not been called yet. */
        final Set<Partition> partitions;
        /** Those that the sidecar no longer has. */
        final Set<Partition> lost = new HashSet<>();
        /** The jobs that wait for a gain, in the order of their arrival. */
        final List<Runnable> jobs = new ArrayList<>();
        Consumer<List<Partition>> handOver = partitions -> {};

        Step(boolean gained, Set<Partition> partitions) {
            this.gained = gained;
            this.partitions = new LinkedHashSet<>(partitions);
        }
    }

    private final AssignedHook onAssigned;
    private final RevokedHook onRevoked;
    private final Lanes<Work> lanes;
    /** The first stays here while its hook runs. */
    private final Deque<Step> steps = new ArrayDeque<>();
    /** What the consumer will have once all steps are done. */
    private final Set<Partition> owned = new LinkedHashSet<>();
    /** Those for which onAssigned has succeeded, and onRevoked has not begun. */
    private final Set<Partition> prepared = new HashSet<>();

    /** Either hook may be null. */
    Hooks(AssignedHook onAssigned, RevokedHook onRevoked, Lanes<Work> lanes) {
        this.onAssigned = onAssigned;
        this.onRevoked = onRevoked;
        this.lanes = lanes;
    }

    boolean any() {
        return onAssigned != null || onRevoked != null;
    }

    boolean handsOver() {
        return onRevoked != null;
    }

    boolean idle() {
        return steps.isEmpty();
    }

    void assigned(Set<Partition> partitions) {
        if (!any()) return;
        var step = new Step(true, partitions);
        step.partitions.removeAll(owned);
        if (owned.addAll(partitions)) steps.add(step);
    }

    void revoking(Set<Partition> partitions, Consumer<List<Partition>> handOver) {
        if (!any()) return;
        Step step = giveUp(partitions);
        if (handsOver()) step.handOver = handOver;
    }

    void revoked(Set<Partition> partitions) {
        var unannounced = new LinkedHashSet<>(partitions);
        unannounced.retainAll(owned);
        if (!unannounced.isEmpty()) giveUp(unannounced);
        for (Step step : steps) step.lost.addAll(partitions);
    }

    void streamEnded() {
        var all = new LinkedHashSet<>(owned);
        for (Step step : steps) all.addAll(step.partitions);
        revoked(all);
    }

    /** The consumer is stopping. A partition whose handler has not ended gets no call, since it could wait for ever. */
    void finish() {
        var quiet = new LinkedHashSet<>(owned);
        for (Work work : lanes.running()) {
            if (work.job().call != null) work.job().batches.forEach(batch -> quiet.remove(batch.partition));
        }
        if (!quiet.isEmpty()) giveUp(quiet);
    }

    /** Runs {@code start} once onAssigned has returned for all of the job's partitions, which may be at once. */
    void whenPrepared(Job job, Runnable start) {
        Step last = null;
        for (Step step : steps) {
            if (step.gained && job.touches(step.partitions)) last = step;
        }
        if (last == null) {
            start.run();
        } else {
            last.jobs.add(start);
        }
    }

    /** Returns null if no hook may run yet. The caller must end each with its {@code succeeded} or {@link #failed}. */
    Due next(boolean stopping) {
        // A consumer that is stopping has released its jobs, and prepares for nothing new.
        while (stopping && !steps.isEmpty() && steps.element().gained) steps.remove();
        Step step = steps.peek();
        if (step == null) return null;
        if (step.gained) return gain(step);
        if (lanes.running().stream().anyMatch(work -> work.job().touches(step.partitions))) return null;
        return loss(step);
    }

    /** The hook has thrown, so the consumer is stopping. */
    void failed() {
        Step step = steps.element();
        if (step.gained || step.partitions.isEmpty()) steps.remove();
    }

    private Due gain(Step step) {
        List<Partition> partitions = List.copyOf(step.partitions);
        Callable<Void> run = () -> {
            if (onAssigned != null) onAssigned.assigned(partitions);
            return null;
        };
        return new Due(run, () -> {
            steps.remove();
            prepared.addAll(partitions);
            step.jobs.forEach(Runnable::run);
        });
    }

    /** A step takes two calls if only some of its partitions are lost. Those that still wait for us go first. */
    private Due loss(Step step) {
        boolean lost = step.lost.containsAll(step.partitions);
        List<Partition> chosen = step.partitions.stream().filter(each -> lost || !step.lost.contains(each)).toList();
        List<Partition> told = chosen.stream().filter(prepared::contains).toList();
        chosen.forEach(step.partitions::remove);
        told.forEach(prepared::remove);
        Callable<Void> run = () -> {
            if (onRevoked != null && !told.isEmpty()) onRevoked.revoked(told, lost);
            return null;
        };
        return new Due(run, () -> {
            if (step.partitions.isEmpty()) steps.remove();
            step.handOver.accept(chosen.stream().filter(each -> !step.lost.contains(each)).toList());
        });
    }

    private Step giveUp(Set<Partition> partitions) {
        owned.removeAll(partitions);
        steps.add(new Step(false, partitions));
        return steps.getLast();
    }
}
