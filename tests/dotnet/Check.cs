// Assertions, and the proof of which collector runs. Every test program is compiled with this file.
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

static class Check
{
    public static readonly bool OnHarrow = Setting("Collector") is "Harrow";

    public static object Setting(string name) =>
        GC.GetConfigurationVariables().TryGetValue(name, out object value) ? value : null;

    public static void CollectorIs(string wanted) => Equal(wanted, OnHarrow ? "harrow" : "stock");

    public static void That(bool holds, [CallerArgumentExpression(nameof(holds))] string what = "")
    {
        if (!holds) throw new InvalidProgramException($"not true: {what}");
    }

    public static void Equal<T>(T wanted, T got, [CallerArgumentExpression(nameof(got))] string what = "")
    {
        if (!Equals(wanted, got)) throw new InvalidProgramException($"{what} is {got}, not {wanted}");
    }

    public static void Within(long least, long got, long most, [CallerArgumentExpression(nameof(got))] string what = "")
    {
        if (got < least || got > most) throw new InvalidProgramException($"{what} is {got}, not {least} to {most}");
    }

    public static void Throws<T>(Action action, [CallerArgumentExpression(nameof(action))] string what = "")
        where T : Exception
    {
        try { action(); }
        catch (T) { return; }
        throw new InvalidProgramException($"no {typeof(T).Name} from {what}");
    }

    public static void Eventually(Func<bool> holds, [CallerArgumentExpression(nameof(holds))] string what = "")
    {
        for (var clock = Stopwatch.StartNew(); !holds(); Thread.Sleep(1)) That(clock.Elapsed.TotalSeconds < 60, what);
    }

    // What the action makes is left in no register or stack slot of the caller's.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Apart(Action action) => action();

    public static object Sink;

    public static void Churn(int bytes)
    {
        for (int made = 0; made < bytes; made += 128) Sink = new byte[104];
    }

    public static void Compact() => GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);

    public static void CollectAndFinalize()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
    }

    // Every kind of collection in turn, with the freed memory overwritten before each look.
    public static void AfterEachKind(Action look)
    {
        Action[] kinds =
        [
            () => GC.Collect(0), () => GC.Collect(1), () => GC.Collect(0), Compact, () => GC.Collect(0),
            () => GC.Collect(2, GCCollectionMode.Forced, blocking: false), GC.Collect,
        ];
        foreach (Action collect in kinds)
        {
            collect();
            Churn(200_000);
            look();
        }
    }
}
