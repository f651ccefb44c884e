from pprof_run.analysis.tables.host.flops import flops_of


def test_attentions_flops_equal_the_flop_counters():
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    query, key, value, output = [2, 4, 7, 16], [2, 4, 9, 16], [2, 4, 9, 8], [2, 4, 7, 8]
    op = "aten::_scaled_dot_product_flash_attention"
    assert flops_of(op, [query, key, value], None) == sdpa_flop_count(query, key, value)
    assert flops_of(f"{op}_backward", [output, query, key, value], None) == sdpa_backward_flop_count(
        output, query, key, value
    )
    assert flops_of("aten::convolution", [[2, 3, 8, 8], [4, 3, 3, 3]], None) is None
