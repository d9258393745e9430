//! The client libraries. Every case runs on each of them.

mod bulk;
mod conformance;
mod features;
mod hooks;
mod hung;
pub mod install;
mod outages;
mod outputs;
mod pacing;
mod selection;
mod slow;
mod stopping;
mod tap;
mod traces;
mod values;
mod worker;

macro_rules! on_every_library {
    ($($case:ident: $run:path),* $(,)?) => {$(
        mod $case {
            use super::{install::Library, *};

            #[test]
            fn python_threads() {
                $run(Library::Threads);
            }

            #[test]
            fn python_asyncio() {
                $run(Library::Asyncio);
            }

            #[test]
            fn go() {
                $run(Library::Go);
            }

            #[test]
            fn node() {
                $run(Library::Node);
            }

            #[test]
            fn java() {
                $run(Library::Java);
            }
        }
    )*};
}

on_every_library! {
    conforms: conformance::run,
    broken_stream: conformance::later_stream_does_not_confirm_the_acks_of_a_broken_one,
    stale_ack: conformance::ack_that_is_stale_while_stopping_is_not_confirmed,
    example: features::example_runs_against_the_demo,
    example_guard: features::example_guards_its_write_against_a_replay,
    named: features::named_subscription_keeps_partition_order_over_a_socket_with_a_token,
    schemas: features::handler_reads_by_a_schema_file_and_publishes_by_the_registrys,
    batches: features::batch_handler_publishes_over_tls,
    header_names: features::header_names_keep_their_bytes_from_a_handler_to_a_publish,
    cancels: features::lane_that_comes_again_waits_for_its_cancelled_handler,
    decoded_keys: features::keys_that_decode_alike_run_in_turn_and_none_is_left_behind,
    awkward_failures: features::awkward_failures_are_retries_like_any_other,
    shutdown: stopping::shutdown_has_a_deadline_and_says_whether_the_commit_was_confirmed,
    outlasting: stopping::handler_that_outlasts_the_shutdown_keeps_its_record_until_it_ends,
    fatal: stopping::fatal_drains_and_ends_the_consumer_at_no_cost_in_attempts,
    slow_scale_up: slow::partition_waits_for_a_slow_call_while_a_sidecar_joins,
    slow_stop: slow::partitions_wait_for_slow_calls_in_a_rolling_stop,
    slow_turns: slow::partitions_take_turns_at_a_slot_that_is_always_busy,
    timeout: hung::call_that_times_out_is_retried_once_it_has_ended,
    hung_call: hung::hung_call_costs_one_record_which_an_operator_can_take_back,
    blocked_lane: hung::lane_behind_an_old_handler_goes_back_while_the_others_flow,
    bad_health: hung::bad_timeout_or_health_address_ends_the_program_with_its_cause,
    not_now: pacing::record_that_is_put_off_costs_no_attempt_and_is_not_logged,
    batch_not_now: pacing::batch_and_subscription_that_are_put_off_come_again,
    all_not_now: pacing::putting_off_the_subscription_releases_all_that_has_not_started,
    rate: pacing::lone_record_under_a_rate_limit_is_settled_without_another,
    rate_per_key: pacing::limited_key_leaves_the_window_to_the_others,
    outage: outages::outage_is_probed_and_leaves_a_short_log_and_no_dead_letter,
    failure_counts: outages::every_failure_is_logged_or_counted_by_the_time_the_consumer_stops,
    filters: selection::filters_pass_over_records,
    bad_options: selection::bad_filter_or_rate_ends_the_consumer_with_its_cause,
    redriven: selection::redriven_record_names_its_origin,
    readme: features::readme_program_runs_against_the_demo,
    kit: features::tests_that_use_the_kit_pass,
    bulk_wait: bulk::batch_waits_until_it_is_full_or_its_time_is_up,
    bulk_across: bulk::batch_across_partitions_keeps_each_ones_order,
    bulk_split: bulk::only_the_record_that_makes_a_batch_throw_is_charged,
    bulk_singles: bulk::handler_fails_single_records,
    bulk_outage: bulk::splitting_stops_early_when_everything_fails,
    bulk_withdrawn: bulk::batch_that_loses_one_partition_gives_back_the_others,
    numbers: values::numbers_come_through_a_handler_unchanged,
    typed: values::value_that_does_not_fit_its_type_is_rejected,
    trace: traces::trace_runs_from_a_producer_through_a_handler_to_what_it_published,
    batch_trace: traces::span_of_a_batch_links_to_its_records,
    outputs_once: outputs::each_record_has_its_outputs_once_and_in_key_order,
    outputs_forms: outputs::output_has_all_that_a_published_record_can,
    outputs_timeout: outputs::outputs_of_a_call_that_times_out_are_dropped,
    outputs_unwritable: outputs::output_that_cannot_be_written_fails_only_its_own_record,
    outputs_refused: outputs::refusal_by_the_sidecar_ends_the_consumer_with_its_message,
    outputs_unread: outputs::calls_wait_while_the_sidecar_reads_no_outputs,
    hooks_in_order: hooks::hooks_frame_the_handlers_and_hold_up_a_handover,
    hooks_lost: hooks::broken_stream_loses_its_partitions_once_their_handlers_have_ended,
    hooks_failing: hooks::hook_that_fails_ends_the_consumer,
}
