%% The workloads of docs/performance.md on Erlang/OTP: erl -noshell -run bench main WORKLOAD [PORT]
-module(bench).
-export([main/1]).

main(["echo", Port]) ->
    {ok, L} = gen_tcp:listen(list_to_integer(Port), [binary, {ip, {127,0,0,1}}, {active, false},
                                                     {nodelay, true}, {reuseaddr, true}, {backlog, 1024}]),
    accept(L);
main([Name]) -> run(Name), halt().

run("call") -> rate("call", 1000000, fun() -> calls(spawn(fun server/0), 1000000) end);
run("pairs") ->
    Me = self(),
    rate("pairs", 2000000, fun() ->
        [spawn(fun() -> calls(spawn(fun server/0), 20000), Me ! done end) || _ <- lists:seq(1, 100)],
        wait(100) end);
run("ring") ->
    Me = self(),
    Ps = [spawn(fun() -> receive {next, N} -> link_loop(N, Me) end end) || _ <- lists:seq(1, 1000)],
    [P ! {next, N} || {P, N} <- lists:zip(Ps, tl(Ps) ++ [hd(Ps)])],
    rate("ring", 5000000, fun() -> [lists:nth(I * 10, Ps) ! 50000 || I <- lists:seq(1, 100)], wait(100) end);
run("orders") ->
    register(shop, spawn(fun shop/0)),
    rate("orders", 300000, fun() -> orders(300000) end);
run("blobs") ->
    Blob = binary:copy(<<7>>, 4096),
    rate("blobs", 100000, fun() -> blobs(spawn(fun server/0), Blob, 100000) end);
run("tree") ->
    Me = self(),
    rate("tree", 111111, fun() -> spawn(fun() -> tree(Me, 0, 100000) end), receive 4999950000 -> ok end end);
run("spawn") ->
    Before = rss(),
    rate("spawn", 10000, fun() -> [calls(spawn(fun server/0), 1) || _ <- lists:seq(1, 10000)] end),
    io:format("spawn ~.1f KiB/actor~n", [(rss() - Before) / 10000]).

server() -> receive {From, Ref, Body} -> From ! {Ref, Body}, server() end.
calls(_, 0) -> ok;
calls(P, N) -> Ref = make_ref(), P ! {self(), Ref, <<0:128>>}, receive {Ref, _} -> calls(P, N - 1) end.
shop() -> receive {From, Ref, {_, _, Items}} -> From ! {Ref, lists:sum([N || {_, N, _} <- Items])}, shop() end.
orders(0) -> ok;
orders(N) ->
    Items = [{binary:copy(<<"sword-of-dawn">>), I, 9.5} || I <- lists:seq(0, 7)],
    Ref = make_ref(), shop ! {self(), Ref, {N, binary:copy(<<"customer-000123">>), Items}},
    receive {Ref, 28} -> orders(N - 1) end.
blobs(_, _, 0) -> ok;
blobs(P, Blob, N) -> Ref = make_ref(), P ! {self(), Ref, Blob}, receive {Ref, Back} -> blobs(P, Back, N - 1) end.
tree(Parent, First, 1) -> Parent ! First;
tree(Parent, First, Size) ->
    {Me, Part} = {self(), Size div 10},
    [spawn(fun() -> tree(Me, First + I * Part, Part) end) || I <- lists:seq(0, 9)],
    Parent ! lists:sum([receive Sum -> Sum end || _ <- lists:seq(0, 9)]).
link_loop(Next, Main) -> receive 0 -> Main ! done; N -> Next ! N - 1 end, link_loop(Next, Main).
wait(0) -> ok;
wait(N) -> receive done -> wait(N - 1) end.
rate(Name, N, F) -> {Us, _} = timer:tc(F), io:format("~s ~b /s~n", [Name, N * 1000000 div Us]).
rss() ->
    {ok, F} = file:open("/proc/self/statm", [read]), {ok, [_, Pages]} = io:fread(F, "", "~d ~d"), Pages * 4.

accept(L) ->
    {ok, S} = gen_tcp:accept(L),
    P = spawn(fun() -> receive go -> inet:setopts(S, [{active, true}]), echo(S) end end),
    gen_tcp:controlling_process(S, P), P ! go, accept(L).
echo(S) -> receive {tcp, S, D} -> gen_tcp:send(S, D), echo(S); _ -> ok end.
